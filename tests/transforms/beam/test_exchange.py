import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from tokenloom.transforms.beam.exchange import NumberedTable, Receive, Send, table_step
from tokenloom.transforms.postprocess.exchange.tables import RECEIVER, Exchange
from tokenloom.transforms.storage import Storage


@pytest.mark.parametrize("hops", [1, 2, 3])
@pytest.mark.slow
def test_every_row_reaches_its_receiver_once_even_where_fusion_breaks(tmp_path, hops):
    exchange = Exchange(str(tmp_path), Storage())
    receivers = np.random.default_rng(0).integers(0, 27, (20, 50))

    def numbered(sender):
        rows = {RECEIVER: receivers[sender], "value": 50 * sender + np.arange(50)}
        yield NumberedTable(sender, pa.table(rows))

    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
        received = (
            pipeline
            | beam.Create(range(20))
            | table_step(numbered)
            | beam.Reshuffle()
            | Send(exchange, 27, hops)
            | Receive(exchange)
            | beam.Map(
                lambda numbered: (numbered.number, sorted(numbered.table["value"].to_pylist()))
            )
        )
        expected = [(n, np.flatnonzero(receivers == n).tolist()) for n in range(27)]
        assert_that(received, equal_to(expected))
    assert {file.name[0] for file in tmp_path.iterdir()} == set("012"[:hops])
