"""`switchpoint sql`: DuckDB over the lake, for one query or as a shell."""

import argparse
import sys
from pathlib import Path

from switchpoint.cli import count
from switchpoint.schemas.errors import UserError

FORMATS = ("table", "csv", "json", "parquet")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("query", nargs="?", help="default: standard input, or a shell on a terminal")
    add("--format", choices=FORMATS, help="default: by the suffix of --out, else table")
    add("--csv", dest="format", action="store_const", const="csv", help="print CSV")
    add("--out", "-o", type=Path, metavar="FILE", help="write a .csv, .json or .parquet file")
    add("--max-rows", type=count, default=200, metavar="N", help="of a table (default 200)")


def main(args: argparse.Namespace) -> int:
    from switchpoint.sql_shell import Output, run, shell
    from switchpoint.stages.project import Project

    output = Output("json" if args.json else args.format, args.out, args.max_rows)
    if output.form == "parquet" and not args.out and sys.stdout.isatty():
        raise UserError("Parquet is not for a terminal; add --out FILE")
    if output.form == "table" and args.out:
        raise UserError("--out writes CSV, JSON or Parquet; leave out --format table")
    project = Project.open(args.config)
    project.recover()
    if args.query is None and sys.stdin.isatty():
        shell(project, output)
    else:
        query = sys.stdin.read() if args.query in (None, "-") else args.query
        run(project.connect(), query.removeprefix("\ufeff"), output)
    return 0
