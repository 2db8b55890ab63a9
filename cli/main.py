"""The entry point: the commands, and how errors become one line and an exit status."""

import logging
import signal
import sys

import click

from shardmill.broker import plugins
from shardmill.broker.errors import ShardmillError, UsageError
from shardmill.broker.specs.registry import all_spec_types, spec_type_of
from shardmill.cli.jobs import job_command
from shardmill.cli.operating import cancel, jobs, retry, status, wait
from shardmill.cli.report import report
from shardmill.cli.services import flower, up, worker

FAILED, WRONG_USAGE = 1, 2


class _Commands(click.Group):
    """The fixed commands, and one for each installed job. A job's is made when it is asked for."""

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted({*self.commands, *(spec_type.job for spec_type in all_spec_types())})

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in self.commands and name in plugins.names_in(plugins.JOBS):
            return job_command(spec_type_of(name))
        return self.commands.get(name)


@click.group(
    cls=_Commands,
    commands=[report, up, worker, flower, jobs, status, wait, cancel, retry],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done; 1 the job failed; 2 wrong usage; 3 done, with failed records; "
    "130 interrupted.",
)
@click.version_option(package_name="shardmill")
def shardmill() -> None:
    """Run NLP jobs over sharded corpora, on this machine or on a cluster."""


def main() -> None:
    handler = logging.StreamHandler()
    log = logging.getLogger("shardmill")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        sys.exit(shardmill.main(standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(WRONG_USAGE)
    except click.UsageError as error:
        hint = f" See: {error.ctx.command_path} --help" if error.ctx else ""
        _exit(error.format_message() + hint, WRONG_USAGE)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except ShardmillError as error:
        _exit(str(error), WRONG_USAGE if isinstance(error, UsageError) else FAILED)
    except BrokenPipeError:  # As after `| head`.
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        _exit(f"{error.strerror}: {error.filename}" if error.filename else str(error), FAILED)


def _exit(message: str, code: int) -> None:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(code)
