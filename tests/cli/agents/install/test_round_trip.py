"""Whatever way a configuration is written, installing adds one entry and removing undoes it."""

import json
import tomllib

import json5
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hitch_cli.agents import programs
from hitch_cli.agents.install import registration

quick = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
GAPS = st.sampled_from(["", " ", "\n", "\n\t", " \n  ", ' // a "b", }\n', "/* {,\n */"])
SCALARS = st.sampled_from(["1", "null", '"http://a/*b"', r'"é\",}"', "[1, {},]", '{"hitch": 1}'])
TOP = (
    *("", "# [mcp_servers.hitch]", 'model = "a]b#c"  # why', "list = [\n  [1], # ]\n]"),
    *('a = """\n[mcp_servers.hitch]\n\\""""', "b = '''\n[x]''''", "when = 2026-01-01"),
)
TABLES = (
    *("", "# it's", "[mcp_servers.other]\ncommand = 'c:\\'", "[mcp_servers]", "[[array]]\na = 1"),
    *('[projects."/a/[b]"]\ntrust_level = "trusted"  ', "[mcp_servers.hitch2.env]\nA = '1'"),
)


@st.composite
def objects(draw, keys):
    members = [(key, draw(SCALARS)) for key in draw(st.lists(st.sampled_from("ab"), unique=True))]
    if keys and draw(st.booleans()):
        members.insert(draw(st.integers(0, len(members))), (keys[0], draw(objects(keys[1:]))))
    body = ",".join(
        f'{draw(GAPS)}"{key}":{draw(GAPS)}{value}{draw(GAPS)}' for key, value in members
    )
    comma = draw(st.sampled_from(["", ","])) if members else ""
    return f"{{{body}{comma}{draw(GAPS)}}}"


@st.composite
def saved(draw, texts):
    text = draw(texts) + draw(st.sampled_from(["", "\n", "\n\n", "\n  "]))
    return draw(st.sampled_from(["", "\ufeff"])) + text.replace(
        "\n", draw(st.sampled_from(["\n", "\r\n"]))
    )


def lines(choices):
    return st.lists(st.sampled_from(choices), unique=True)


def round_trip(name, text, parse, monkeypatch):
    (agent,) = programs.find_agents([name])
    file = agent.configs[-1]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    for engine in ("unix:///first", 'unix:///s]e"c\\ond'):
        monkeypatch.setenv("DOCKER_HOST", engine)
        registration.register_hitch(agent)
        servers = parse(file.read_bytes().decode("utf-8-sig"))
        for key in agent.servers:
            servers = servers[key]
        assert json.dumps(engine) in json.dumps(servers["hitch"])
    if "\r\n" in text:
        assert b"\n" not in file.read_bytes().replace(b"\r\n", b"")
    registration.unregister_hitch(agent)
    assert file.read_bytes().decode() == text


@quick
@given(saved(st.tuples(lines(TOP), lines(TABLES)).map(lambda both: "\n".join(both[0] + both[1]))))
def test_toml(monkeypatch, text):
    round_trip("codex", text, tomllib.loads, monkeypatch)


@quick
@given(saved(st.tuples(GAPS, objects(("mcp", "servers")), GAPS).map("".join) | st.just("")))
def test_json_with_comments(monkeypatch, text):
    round_trip("zcode", text, json5.loads, monkeypatch)
