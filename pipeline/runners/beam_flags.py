"""Tells Beam's flags from tokenloom's and from typos. Beam is imported on first use: it is slow."""

import argparse
import functools
import logging
from collections.abc import Iterator, Sequence
from itertools import chain

from tokenloom.pipeline.options.loading import suggestion
from tokenloom.pipeline.options.recipe import declarations, flag_of
from tokenloom.transforms.core.errors import UsageError

# Python's Beam does not declare these, and hands them to Flink as they are.
_FLINK_VALUES = """auto_watermark_interval checkpoint_timeout_millis checkpointing_interval
    checkpointing_mode execution_mode_for_batch execution_retry_delay file_input_split_max_size_m_b
    flink_conf_dir job_check_interval_in_secs latency_tracking_interval max_bundle_size
    max_bundle_time_mills min_pause_between_checkpoints num_concurrent_checkpoints
    number_of_execution_retries report_checkpoint_duration savepoint_path
    shutdown_sources_after_idle_ms state_backend state_backend_factory state_backend_storage_path
    tolerable_checkpoint_failure_number"""
_FLINK_SWITCHES = """allow_non_restored_state attached_mode
    auto_balance_write_files_sharding_enabled
    cache_side_input_materialization disable_metrics enable_stable_input_drain
    externalized_checkpoints_enabled faster_copy finish_bundle_before_checkpointing
    force_slot_sharing_group force_unaligned_checkpoint_enabled object_reuse operator_chaining
    retain_externalized_checkpoints_on_cancellation unaligned_checkpoint_enabled"""


def separate(arguments: Sequence[str], ours: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our arguments and Beam's, each in their order."""
    kept, beams = [], []
    remaining: Iterator[str] = iter(arguments)
    while (argument := next(remaining, None)) is not None:
        flag, has_value, _ = argument.partition("=")
        if argument == "--":
            kept += [argument, *remaining]
        elif not flag.startswith("--") or flag in ours or " " in flag:
            kept.append(argument)
        elif argument == "--dry_run":
            # Beam's flag takes a value, which people leave out. What else follows is not one.
            beams.append("--dry_run=true")
            if (following := next(remaining, "true")).lower() not in ("true", "false", "1", "0"):
                remaining = chain([following], remaining)
        elif action := _parser()._option_string_actions.get(flag):
            beams.append(argument)
            takes_value = action.nargs != 0 and action.dest not in _FLINK_SWITCHES.split()
            if takes_value and not has_value and (value := next(remaining, None)):
                beams.append(value)
        else:
            raise _unknown(flag, ours)
    return kept, beams


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    try:
        options, unknown = _parser().parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise UsageError(f"A{str(error)[1:]}.") from None
    if unknown:
        raise _unknown(unknown[0].partition("=")[0], ())
    return options


def _unknown(flag: str, ours: Sequence[str]) -> UsageError:
    for name, declaration in declarations().items():
        if flag_of(name) == flag.replace("_", "-") and not declaration.flag:
            return UsageError(f"{flag} is not a flag. Set {name} in a file given as --recipe.")
        if flag_of(name) == flag:
            return UsageError(f"{flag} is an option of another command. {declaration.help}")
    nearest = suggestion(flag, [*ours, *_parser()._option_string_actions])
    return UsageError(f"Neither tokenloom nor Beam knows the option {flag}.{nearest}")


@functools.cache
def _parser() -> argparse.ArgumentParser:
    from tokenloom.pipeline.runners.patches import parser_of_beams_flags

    # Beam warns on import of connectors that are not installed.
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        parser = parser_of_beams_flags()
    finally:
        logging.disable(disabled)
    parser.exit_on_error = False
    for name in _FLINK_VALUES.split():
        parser.add_argument(f"--{name}")
    for name in _FLINK_SWITCHES.split():
        parser.add_argument(f"--{name}", nargs="?")
    # Ours, but spelled as Beam's since it concerns only remote workers.
    parser.add_argument("--hub_token_secret")
    return parser
