"""`switchpoint serve`"""

import argparse
import asyncio
import gc
import signal
import sys
from pathlib import Path

from switchpoint.cli import count
from switchpoint.schemas.config import CONFIG_NAME, Config, load_config
from switchpoint.stages.serve import STATE_NAME, TOKEN_VARIABLE, Options, Serving, serving
from switchpoint.terminal import emit, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    usual = Options()
    parser.add_argument("--policy", type=Path, metavar="FILE", help="default: the lake's")
    parser.add_argument(
        "--host", default=usual.host, help=f"default: %(default)s; others need {TOKEN_VARIABLE}"
    )
    parser.add_argument(
        "--port", type=count, default=usual.port, help="default: %(default)s; 0 takes a free one"
    )
    parser.add_argument(
        "--state", type=Path, metavar="FILE", help=f"default: {STATE_NAME} beside the policy"
    )
    parser.add_argument(
        "--require-id", action="store_true", help="refuse requests that name no episode"
    )
    parser.add_argument(
        "--max-request-mb",
        type=count,
        default=usual.max_request_bytes >> 20,
        metavar="N",
        help="default: %(default)s",
    )


def main(args: argparse.Namespace) -> int:
    path = Path(args.config or CONFIG_NAME)
    config = load_config(path) if args.config or path.exists() else None
    asyncio.run(_serve(config, args))
    return 0


async def _serve(config: Config | None, args: argparse.Namespace) -> None:
    limit = args.max_request_mb << 20
    options = Options(args.policy, args.state, args.host, args.port, args.require_id, limit)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(config, options) as served:
        gc.freeze()  # what is imported by now need not be scanned while a request waits
        emit(args, served, render)
        sys.stdout.flush()
        await stop.wait()


def render(served: Serving) -> None:
    say(f"Serving {served.policy} at {served.base_url}", "bold")
    for role, model in served.models.items():
        say(f"  {role}: {model}")
    by_episode = f"{served.base_url.removesuffix('/v1')}/episodes/ID/v1"
    if served.needs_episode_id:
        say(f"Each run needs an id of its own: OPENAI_BASE_URL={by_episode}")
    else:
        say(f"Set OPENAI_BASE_URL to that, or with an id for each run to {by_episode}")
    if served.needs_token:
        say(f"Agents send {TOKEN_VARIABLE} as their API key.")
