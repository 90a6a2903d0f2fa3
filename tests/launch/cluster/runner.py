"""Makes Prism use several workers.

Prism starts one SDK worker for each environment of a graph, and a graph has one. So each of
tokenloom's steps is copied into an environment for each host, and its elements are dealt among
the copies. That is what Flink and Dataflow do by themselves.
"""

import itertools

import apache_beam as beam
from apache_beam.options.pipeline_options import PortableOptions
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as api
from apache_beam.runners.pipeline_context import PipelineContext
from apache_beam.runners.portability import portable_runner

PAR_DO, FLATTEN = common_urns.primitives.PAR_DO.urn, common_urns.primitives.FLATTEN.urn


class PrismRunner(portable_runner.PortableRunner):
    """--environment_config lists the hosts' worker pools, with commas between them."""

    def run_portable_pipeline(self, pipeline, options):
        pools = options.view_as(PortableOptions).environment_config.split(",")
        return super().run_portable_pipeline(Spreader(pipeline, pools).spread(), options)


class Spreader:
    def __init__(self, pipeline, pools):
        self.pipeline, self.parts = pipeline, pipeline.components
        self.order = []
        # For a collection that copies have made: each host's part of it.
        self.lanes = {}
        self.joined = set()
        [(self.first, original)] = self.parts.environments.items()
        self.hosts = [self.first, *(f"host{number}" for number in range(1, len(pools)))]
        for host, pool in zip(self.hosts, pools, strict=True):
            self.parts.environments[host].CopyFrom(original)
            payload = api.ExternalPayload(endpoint={"url": pool})
            self.parts.environments[host].payload = payload.SerializeToString()

    def spread(self):
        for id in list(self.leaves(self.pipeline.root_transform_ids)):
            step = self.parts.transforms[id]
            is_ours = any(b"tokenloom." in shown.payload for shown in step.display_data)
            if step.spec.urn == PAR_DO and is_ours:
                self.copy(self.parts.transforms[id], id)
                del self.parts.transforms[id]
            else:
                for collection in step.inputs.values():
                    self.join(collection)
                self.order.append(id)
        for collection in self.lanes.keys() - self.joined:
            del self.parts.pcollections[collection]
        self.add("root", subtransforms=list(self.order))
        self.pipeline.root_transform_ids[:] = ["root"]
        return self.pipeline

    def leaves(self, ids):
        """In order. Composites that an engine replaces stay whole, and the others go."""
        for id in ids:
            step = self.parts.transforms[id]
            if not step.subtransforms or "combine" in step.spec.urn or "reshuffle" in step.spec.urn:
                yield id
            else:
                yield from self.leaves(list(step.subtransforms))
                del self.parts.transforms[id]

    def copy(self, step, id):
        sides = api.ParDoPayload.FromString(step.spec.payload).side_inputs
        [main] = set(step.inputs) - set(sides)
        for side in sides:
            self.join(step.inputs[side])
        lanes = self.lanes.get(step.inputs[main]) or self.deal(step.inputs[main], id)
        for output in step.outputs.values():
            self.lanes[output] = self.parts_of(output, "made")
        for number, host in enumerate(self.hosts):
            self.add(
                f"{id} on {host}",
                spec=step.spec,
                environment_id=host,
                inputs={**step.inputs, main: lanes[number]},
                outputs={tag: self.lanes[it][number] for tag, it in step.outputs.items()},
            )

    def deal(self, collection, id):
        count = len(self.hosts)

        class Deal(beam.DoFn):
            def setup(self):
                self.turns = itertools.cycle(range(count))

            def process(self, element):
                yield beam.TaggedOutput(str(next(self.turns)), element)

        deal = beam.ParDo(Deal())
        deal.side_inputs = ()
        _, payload = deal.to_runner_api_parameter(PipelineContext(), named_inputs={"in": None})
        lanes = self.parts_of(collection, id)
        self.add(
            f"deal to {id}",
            spec={"urn": PAR_DO, "payload": payload.SerializeToString()},
            environment_id=self.first,
            inputs={"in": collection},
            outputs={str(number): lane for number, lane in enumerate(lanes)},
        )
        return lanes

    def join(self, collection):
        if collection in self.lanes and collection not in self.joined:
            self.joined.add(collection)
            inputs = {str(number): lane for number, lane in enumerate(self.lanes[collection])}
            outputs = {"out": collection}
            self.add(f"join {collection}", spec={"urn": FLATTEN}, inputs=inputs, outputs=outputs)

    def parts_of(self, collection, purpose):
        names = [f"{collection} {purpose} {host}" for host in self.hosts]
        for name in names:
            self.parts.pcollections[name].CopyFrom(self.parts.pcollections[collection])
            self.parts.pcollections[name].unique_name = name
        return names

    def add(self, id, **fields):
        self.parts.transforms[id].CopyFrom(api.PTransform(unique_name=id, **fields))
        self.order.append(id)
