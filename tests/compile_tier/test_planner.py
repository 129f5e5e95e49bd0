"""The planner and the finish check, with real workers."""

import json
import time
from types import SimpleNamespace

import pytest
import pytest_asyncio
from msgspec.structs import replace

from admission.errors import Reason, Refusal
from admission.request import Constraint, Tool
from benchmarks import costly
from compile_tier.finish import Demand, FinishCheck, Reply
from compile_tier.plan import Path
from compile_tier.planner import Order, Planner
from compile_tier.spec import Kind
from compile_tier.workers.shares import Shares
from tests.compile_tier.tiny import ALICE, BUDGET, spec

pytestmark = pytest.mark.asyncio(loop_scope="module")
BOTH, QUICK = [Path.ARTIFACT, Path.LLGUIDANCE], [Path.LLGUIDANCE]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def paths(vocabulary):
    planner = Planner()
    await planner.learn(vocabulary)

    async def plan(source, kind=Kind.REGEX, settle=True, banned=(), **options):
        asked = spec(source, kind, vocabulary.digest(), **options)
        made = await planner.plan(Order(asked, ALICE, settle, banned=frozenset(banned)))
        return [program.path for program in made.open(asked.key()).programs]

    yield plan
    planner.pool.close()


async def test_a_draft_has_llguidance_and_a_settled_plan_prefers_the_artifact(paths):
    assert await paths("a+", settle=False) == QUICK
    assert await paths("a+") == BOTH


async def test_a_regex_whose_cost_no_trial_can_show_stays_on_llguidance(paths):
    assert await paths(costly.delayed_ambiguity(1)["structured_outputs"]["regex"]) == QUICK


async def test_a_banned_or_disabled_engine_is_not_used(paths):
    assert await paths("a+", banned=["xgrammar"]) == await paths("a+", disabled_engine="xgrammar") == QUICK
    assert await paths("a+", settle=False, banned=["llguidance"]) == [Path.ARTIFACT]
    with pytest.raises(Refusal) as raised:
        await paths("a+", banned=["llguidance", "xgrammar"])
    assert raised.value.reason is Reason.GRAMMAR_TOO_COSTLY


async def test_a_grammar_past_its_deadline_is_refused_with_the_limit(paths):
    schema = json.dumps({"enum": list(map(str, range(100_000)))})
    with pytest.raises(Refusal, match=r"more than 0\.01 s") as raised:
        await paths(schema, Kind.JSON, budget=replace(BUDGET, compile_seconds=0.01))
    assert raised.value.reason is Reason.GRAMMAR_TOO_COSTLY


async def test_a_malformed_grammar_is_refused_with_each_engines_cause(paths):
    with pytest.raises(Refusal, match="heading") as raised:
        await paths('root ::= "move " heading', Kind.EBNF)
    assert raised.value.reason is Reason.GRAMMAR_INVALID


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def outcome():
    async def allows(asked, caller, text):
        return text == asked.source

    finish = FinishCheck(allows)

    async def require(reply, content=None, tools=(), forced=False, budget=BUDGET, merged=None):
        try:
            await finish.require(
                Demand(Constraint("field", tuple(tools), forced), content, ALICE, budget, merged), reply
            )
        except Refusal as refusal:
            return refusal.reason, refusal.param
        return None

    yield require
    finish.close()


async def test_tool_calls_are_held_to_the_tools_that_bind_them(outcome):
    strict, loose = Tool("f", "tools[0]", b'{"required": ["a"]}'), Tool("g", "tools[1]", None)
    violated = Reason.CONSTRAINT_VIOLATED
    assert await outcome(Reply("", [("f", '{"a": 1}'), ("g", "junk")]), tools=[strict, loose]) is None
    assert await outcome(Reply("", [("f", '{"a": 1}'), ("f", "{}")]), tools=[strict]) == (violated, "tools[0]")
    assert await outcome(Reply("", [("h", "{}")]), tools=[strict]) == (violated, "tools")
    assert await outcome(Reply("prose"), tools=[strict]) is None
    assert await outcome(Reply("prose"), tools=[strict], forced=True) == (violated, "tool_choice")


async def test_a_text_that_was_cut_is_run_through_its_grammar_again(outcome):
    assert await outcome(Reply("ab", whole=False), spec("ab")) is None
    assert await outcome(Reply("a", whole=False), spec("ab")) == (Reason.CONSTRAINT_VIOLATED, "field")


async def test_a_reply_cut_inside_a_strict_call_is_not_a_stop(outcome):
    asked = {"tools": [Tool("f", "tools[0]", b"{}")], "merged": spec("prose")}
    assert await outcome(Reply("prose", whole=False), **asked) is None
    assert await outcome(Reply('<f>{"a"', whole=False), **asked) == (Reason.CONSTRAINT_VIOLATED, "tools")


async def test_a_check_that_is_too_costly_is_killed_and_the_next_one_runs(outcome):
    levels = {f"l{i}": {"allOf": [{"$ref": f"#/$defs/l{i + 1}"}] * 2} for i in range(40)} | {"l40": {"type": "null"}}
    hostile = spec(json.dumps({"$defs": levels, "$ref": "#/$defs/l0"}), Kind.JSON)
    budget = replace(BUDGET, check_seconds=0.1)
    assert await outcome(Reply("null"), hostile, budget=budget) == (Reason.CHECK_TOO_COSTLY, "field")
    assert await outcome(Reply("1"), spec('{"type": "integer"}', Kind.JSON)) is None


@pytest.mark.parametrize(("finished_ago", "wanted"), [([], 1), ([60.0] * 20, 1), ([-60.0] * 4, 5), ([-60.0] * 20, 16)])
async def test_a_tenants_open_jobs_grow_the_pool_only_as_far_as_jobs_are_finishing(finished_ago, wanted):
    pool = SimpleNamespace(open_jobs={"tenant": 16}, shares=Shares())
    assert Planner.load(SimpleNamespace(pool=pool, _planned=[time.monotonic() - ago for ago in finished_ago])) == wanted
