"""Samples of real schemas, from the data of MaskBench."""

import argparse
import asyncio
import json
import zlib
from pathlib import Path

from benchmarks.load import PEERS
from benchmarks.servers import MODEL

_STALL_S = 15


def sample_parser(doc, count):
    """The options of a benchmark that runs each server on a sample of real schemas."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--servers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--vocabulary", choices=["49k", "131k"], default="131k")
    parser.add_argument("--count", type=int, default=count)
    parser.add_argument("--skip", type=int, default=0, help="take another sample")
    return parser


def files(data, part):
    """A checksum of its name puts each file of maskbench in the "tuning" or the "held-out" half."""
    return [path for path in sorted(data.glob("*.json")) if zlib.crc32(path.name.encode()) % 2 == (part == "held-out")]


def real_schemas(folder, count, skip=0):
    """An even sample of the half of maskbench that `schema_coverage` holds out.

    It leaves out the largest 1%, on some of which stock vLLM spends minutes and all of the memory.
    """
    paths = files(Path(folder), "held-out")
    schemas = (json.loads(path.read_text())["schema"] for path in paths[skip :: len(paths) // count][:count])
    return [schema for schema in schemas if len(json.dumps(schema)) <= 70_000]


def part_parser(doc):
    """The options of a benchmark that needs no server."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=["tuning", "held-out"], default="held-out")
    parser.add_argument("--every", type=int, default=1, help="take every Nth schema of the part")
    parser.add_argument("--tokenizer", default=MODEL)
    return parser


class Stalled(Exception):
    """A server hung on the schema that is this error's argument."""


async def in_time(reply, schema):
    try:
        return await asyncio.wait_for(reply, _STALL_S)
    except TimeoutError:
        raise Stalled(schema) from None


def without_stalls(run, schemas):
    """Stock vLLM can spend many minutes on a real schema, so `run` starts again without it. Also returns how many."""
    kept = list(schemas)
    while True:
        try:
            return run(kept), len(schemas) - len(kept)
        except Stalled as stalled:
            kept.remove(stalled.args[0])
