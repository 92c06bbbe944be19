"""The field names are those of each product's documentation or export. The chats are made up."""

import json
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memtrial.core.errors import InputError
from memtrial.data.datasets import open_dataset
from tests.data.logs.samples import messages, read, save, texts

ASKED, REPLIED = "Is it raining in Graz?", "Yes, a little."
WHEN = "2025-03-04T10:30:00Z"
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
OPENAI = [
    {"role": "developer", "content": "Be brief."},
    {
        "role": "user",
        "content": [
            {"type": "text", "text": ASKED},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        ],
    },
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "drizzle"},
    {"role": "assistant", "content": REPLIED, "refusal": None},
]
ANTHROPIC = [
    {"role": "user", "content": [{"type": "image", "source": {}}, {"type": "text", "text": ASKED}]},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Look it up.", "signature": "x"},
            {"type": "tool_use", "id": "t1", "name": "weather", "input": {"text": "Graz"}},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "wet"}]},
    {"type": "message", "role": "assistant", "content": [{"type": "text", "text": REPLIED}]},
]
RESPONSES = {
    "input": [{"role": "user", "content": [{"type": "input_text", "text": ASKED}]}],
    "output": [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "name": "weather", "arguments": "{}"},
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": REPLIED}],
        },
    ],
}
COMPLETION = {"created": 1741084200, "choices": [{"message": OPENAI[-1]}, {"message": OPENAI[1]}]}
TRACE = {"id": "t", "timestamp": WHEN, "name": "chat", "userId": "ann", "sessionId": "s"}
STATE = [{"type": "human", "content": ASKED}, {"type": "ai", "content": REPLIED, "tool_calls": []}]


def trace(input, output, encode=lambda value: value):
    return TRACE | {"input": encode(input), "output": encode(output)}


def observation(id, type, parent, input, output):
    about = {"id": id, "trace_id": "t", "type": type, "parent_observation_id": parent}
    dates = {"start_time": "2025-03-04 10:30:00.963000", "created_at": "2025-03-09 00:00:00.0"}
    return about | dates | {"user_id": "ann", "session_id": "s", "input": input, "output": output}


GENERATION = observation("g", "GENERATION", "r", json.dumps(OPENAI[:4]), json.dumps(OPENAI[4]))
ROWS = [{"User ID": "ann", "Sent at": WHEN} | message for message in messages(ASKED, REPLIED)]
GEMINI = [
    {"role": "user", "parts": [{"text": ASKED}]},
    {"role": "model", "parts": [{"functionCall": {"name": "weather"}}]},
    {"role": "user", "parts": [{"functionResponse": {"name": "weather"}}]},
    {"role": "model", "parts": [{"text": "Look it up.", "thought": True}, {"text": REPLIED}]},
]
CANDIDATES = {"candidates": [{"content": GEMINI[3]}, {"content": GEMINI[0]}]}
OPENTELEMETRY = [
    {"role": "user", "parts": [{"type": "text", "content": ASKED}]},
    {"role": "assistant", "parts": [{"type": "tool_call", "name": "weather"}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "response": "wet"}]},
    {
        "role": "assistant",
        "parts": [{"type": "reasoning", "content": "So."}, {"type": "text", "content": REPLIED}],
    },
]
SERIALISED = [
    {"lc": 1, "type": "constructor", "id": ["messages", kind], "kwargs": {"content": text}}
    for kind, text in (("HumanMessage", ASKED), ("ToolMessage", "wet"), ("AIMessage", REPLIED))
]
STORED = [{"type": each["type"], "data": {"content": each["content"]}} for each in STATE]
CALLED = observation(
    "c", "GENERATION", "r", OPENAI[:2], [{"role": "ai", "content": json.dumps([CALL])}]
)
LOGS = {
    "gemini.json": [trace({"contents": GEMINI[:3]}, CANDIDATES, json.dumps)],
    "gemini-text.json": [trace({"model": "m", "contents": ASKED}, CANDIDATES)],
    "adk.json": [trace({"new_message": GEMINI[0]}, {"author": "forecaster", "content": GEMINI[3]})],
    "opentelemetry.json": [trace(OPENTELEMETRY[:1], OPENTELEMETRY[1:], json.dumps)],
    "langchain-js.json": [trace({"messages": SERIALISED[:1]}, {"messages": SERIALISED})],
    "langchain-stored.json": [{"user": "ann", "date": WHEN, "messages": STORED}],
    "python-literal.json": [trace(ASKED, repr({"role": "assistant", "text": REPLIED}))],
    "trace-without-text.json": {"trace": TRACE, "observations": [GENERATION, CALLED]},
    "trace-with-one-side.json": {"trace": trace(None, REPLIED), "observations": [GENERATION]},
    "root-with-one-side.jsonl": [observation("r", "SPAN", "", ASKED, ""), GENERATION],
    "root-of-unknown-shape.jsonl": [observation("r", "SPAN", "", "Graz", {"wet": 1}), GENERATION],
    "openai.jsonl": [{"user": "ann", "created": 1741084200, "messages": OPENAI}],
    "anthropic.jsonl": [
        {"metadata": {"user_id": "ann"}, "date": WHEN, "system": "Be brief.", "messages": ANTHROPIC}
    ],
    "responses.jsonl": [{"user": "ann", "created_at": 1741084200} | RESPONSES],
    "proxy.jsonl": [{"request": {"user": "ann", "messages": OPENAI[:4]}, "response": COMPLETION}],
    "reply-apart.jsonl": [
        {"user_id": "ann", "ts": WHEN, "messages": OPENAI[:4], "response": REPLIED}
    ],
    "langfuse-text.json": [trace(ASKED, REPLIED)],
    "langfuse-objects.json": [trace({"messages": ANTHROPIC[:3]}, ANTHROPIC[3])],
    "langfuse-encoded.jsonl": [trace(OPENAI[:4], OPENAI[4], json.dumps)],
    "langfuse-twice.csv": [trace(OPENAI[:4], REPLIED, lambda v: json.dumps(json.dumps(v)))],
    "langfuse-decorator.json": [trace({"args": [ASKED, "ann"], "kwargs": {}}, {"answer": REPLIED})],
    "langfuse-state.json": [trace({"messages": STATE[:1]}, {"messages": STATE})],
    "langfuse-api.json": {"data": [trace(ASKED, REPLIED)], "meta": {"page": 1}},
    "langfuse-one.json": {"trace": trace(ASKED, REPLIED), "observations": [GENERATION]},
    "langfuse-generation.jsonl": [observation("r", "SPAN", "", "", ""), GENERATION],
    "langfuse-observations.jsonl": [
        observation("x", "GENERATION", "r", "Classify this", "weather"),
        observation("y", "SPAN", "r", "Graz", "drizzle"),
        observation("r", "SPAN", "", ASKED, REPLIED),
    ],
    "rows.csv": ROWS,
    "rows.jsonl": ROWS,
    "typed-roles.csv": [ROWS[0] | {"role": "\uff55ser."}, ROWS[1] | {"role": "Assistant:"}],
    "pairs.csv": [{"customer_id": "ann", "date": WHEN, "user": ASKED, "assistant": REPLIED}],
    "cell.csv": [{"user_id": "ann", "date": WHEN, "messages": json.dumps(OPENAI)}],
}


@pytest.mark.parametrize("name", LOGS)
def test_every_shape_gives_the_same_conversation(name):
    (conversation,) = read(save(LOGS[name], name))[0].values()
    (session,) = conversation.sessions
    assert (conversation.id, session.date) == ("ann", datetime(2025, 3, 4, 10, 30))
    assert [(turn.speaker, turn.role, turn.text) for turn in session.turns] == [
        ("user", "user", ASKED),
        ("assistant", "assistant", REPLIED),
    ]


def test_what_is_left_out_is_counted():
    found = read(save(LOGS["openai.jsonl"] + LOGS["anthropic.jsonl"] + [{"messages": OPENAI[4:]}]))[
        1
    ]
    assert found.left_out == {
        "system prompts": 2,
        "tool calls and results": 4,
        "images, sounds and files": 2,
        "pieces of reasoning": 1,
        "repeats of earlier messages": 2,
        "records that name no user": 1,
    }


def node(parent, role, *parts, kind="text", **more):
    message = {"author": {"role": role}, "create_time": None, "recipient": "all", "metadata": {}}
    content = {"content_type": kind, "parts": parts}
    return {"parent": parent, "message": message | {"content": content} | more}


def chatgpt(current="e-5"):
    hidden = {"is_visually_hidden_from_conversation": True}
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://x"}
    mapping = {
        "client-created-root": {"parent": None, "message": None},
        "a-1": node("client-created-root", "user", "About me", metadata=hidden),
        "b-2": node("a-1", "user", picture, ASKED, kind="multimodal_text"),
        "c-3": node("b-2", "assistant", "search('Graz')", recipient="web"),
        "d-4": node("c-3", "tool", "drizzle"),
        "t-1": node("d-4", "assistant", content={"content_type": "thoughts", "thoughts": []}),
        "e-5": node("t-1", "assistant", f"{REPLIED} \ue200cite\ue202turn0search1\ue201"),
        "f-6": node("a-1", "user", "An edit that was not kept"),
    }
    return {"id": "c1", "create_time": 1741084200.25, "mapping": mapping, "current_node": current}


def test_chatgpts_export_is_one_user_and_the_branch_that_was_kept():
    save([chatgpt()], "export/conversations-000.json")
    save([chatgpt("f-6") | {"id": "c2"}], "export/conversations-001.json")
    save({"id": "user-1", "email": "ann@example.com"}, "export/user.json")
    save([], "export/message_feedback.json")
    assert texts("export") == {"conversations": [[ASKED, REPLIED], ["An edit that was not kept"]]}
    assert len(read("export")[1].files_left_out) == 2
    other = save([chatgpt()], "other/conversations.json")
    assert list(texts("export", other)) == ["conversations", "conversations-2"]


def test_a_workbook_of_messages_is_put_in_order_and_replies_take_their_chats_user():
    book = openpyxl.Workbook()
    book.active.append(["Exported chats"])
    book.active.append(["Chat ID", "User", "Time", "Sender", "Message"])
    book.active.append([7, None, datetime(2025, 3, 4, 10, 31), "Bot", REPLIED])
    book.active.append([7, 12, datetime(2025, 3, 4, 10, 30), "Human", ASKED])
    book.save("log.xlsx")
    assert texts("log.xlsx") == {"12": [[ASKED, REPLIED]]}


def test_options_name_the_fields():
    rows = [
        {"meta": {"org": "acme"}, "case": 1, "at": at, "who": "Ann", "data": {"words": text}}
        for at, text in (("13/03/2025", "Later"), ("04/03/2025", "Earlier"))
    ]
    fields = {"user": "meta.org", "session": "case", "date": "at", "speaker": "who"}
    named = {f"{name}_field": path for name, path in fields.items()}
    (conversation,) = read(save(rows), **named, text_field="data.words")[0].values()
    assert conversation.id == "acme"
    assert [(s.date.day, s.turns[0].text) for s in conversation.sessions] == [
        (4, "Earlier"),
        (13, "Later"),
    ]


def test_json_that_somebody_typed_stays_their_text():
    typed = ('[{"name": "Ann"}]', '{"role": "system"}', '"Quoted"')
    assert texts(save([{"user": "ann", "messages": messages(*typed)}])) == {"ann": [list(typed)]}


def test_a_dataset_is_a_log():
    def content(conversation):
        return [(s.date, [(t.speaker, t.text) for t in s.turns]) for s in conversation.sessions]

    dataset = open_dataset("demo")
    expected = {each.id: content(each) for each in dataset.conversations()}
    for source in ("demo", str(dataset.files[0].parent)):
        assert {user: content(each) for user, each in read(source)[0].items()} == expected


@pytest.mark.parametrize(
    ("mark", "shown"),
    [
        ('entity|["city","Graz","Styria, Austria"]', "Graz"),
        ('product_entity|["turn0product1","Graz"]', "Graz"),
        ("entity|Graz", "Graz"),
        ("url|Graz|https://example.com/graz", "Graz"),
        ("link_title|Graz|turn0search0", "Graz"),
        ("filecite|turn0file0", ""),
        ('image_group|{"query":["' + "Graz " * 200 + '"]}', ""),
    ],
)
def test_a_name_that_chatgpt_marks_stays_in_the_text(mark, shown):
    text = "Go to \ue200" + mark.replace("|", "\ue202") + "\ue201."
    log = save([{"mapping": {"a": node(None, "assistant", text)}}])
    assert texts(log) == {"log": [[f"Go to {shown}."]]}


def claude(number, parent, sender, text, *blocks):
    parent = f"m-{parent}" if parent else "00000000-0000-4000-8000-000000000000"
    about = {"uuid": f"m-{number}", "created_at": f"2025-03-04T10:3{number}:00.000000Z"}
    return about | {
        "parent_message_uuid": parent,
        "sender": sender,
        "text": text,
        "content": blocks,
    }


def test_claudes_export_is_what_the_user_saw_on_the_branch_that_was_kept():
    unseen = "\n```\nThis block is not supported on your current device yet.\n```\n"
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "tool_use", "name": "search"}]
    said = [
        claude(1, 0, "human", "Is it raining in Gratz?"),
        claude(2, 1, "assistant", "Where?"),
        claude(3, 0, "human", ASKED, {"type": "text", "text": ASKED}),
        claude(
            5, 3, "assistant", f"Hm.{unseen}{REPLIED}", *blocks, {"type": "text", "text": REPLIED}
        ),
        claude(4, 3, "assistant", f"No.{unseen}"),
    ]
    chat = {"uuid": "c1", "account": {"uuid": "ann"}, "chat_messages": said}
    assert texts(save([chat])) == {"ann": [[ASKED, REPLIED]]}
    assert texts(save([chat | {"current_leaf_message_uuid": "m-4"}])) == {"ann": [[ASKED, "No."]]}
    older = [
        {"uuid": each["uuid"], "sender": each["sender"], "text": each["text"]} for each in said
    ]
    assert texts(save([{"uuid": "c", "chat_messages": older[2::2]}])) == {"log": [[ASKED, "No."]]}


def timed(*times, **more):
    said = messages(*map(str, range(len(times))))
    about = {"user_id": "ann", "session_id": "s"} | more
    return [
        about | message | {"timestamp": time} for message, time in zip(said, times, strict=True)
    ]


IN_UTC = (1709423880, 1709423940, 1709424120)
ZONE = "America/Los_Angeles"


@pytest.mark.parametrize(
    ("records", "zone"),
    [
        (timed(*IN_UTC, timezone=ZONE), None),
        (timed(*IN_UTC, metadata={"tz": "-08:00"}), "Asia/Tokyo"),
        (timed(*IN_UTC, timezone=ZONE)[:1] + timed(*IN_UTC)[1:], None),
        ([{"user_id": "ann", "timeZone": ZONE, "messages": timed(*IN_UTC)}], None),
        (timed(*IN_UTC), ZONE),
        (timed("2024-03-02 15:58", "2024-03-02T23:59+00:00", "2024-03-02 16:02"), ZONE),
        (timed("2024-03-02T15:58-08:00", "2024-03-03T00:59+01:00", "2024-03-02 16:02 PST"), None),
        (timed("2024-03-02T15:58-08:00", *IN_UTC[1:])[::-1], None),
    ],
)
def test_a_chat_is_ordered_by_instant_and_dated_as_its_user_saw_it(records, zone):
    [session] = read(save(records), timezone=zone)[0]["ann"].sessions
    assert session.date == datetime(2024, 3, 2, 15, 58)
    assert [turn.text for turn in session.turns] == ["0", "1", "2"]


def test_a_chat_with_zones_on_only_some_of_its_times_asks_for_the_zone():
    with pytest.raises(InputError, match=r'Only some times of the chat "s".*--timezone'):
        read(save(timed("2024-03-02 15:58", IN_UTC[1])))


def test_the_hour_that_comes_twice_in_autumn_stays_in_order():
    log = save(timed("2024-11-03T08:50Z", "2024-11-03T09:10Z", timezone=ZONE)[::-1])
    assert texts(log) == {"ann": [["0", "1"]]}


@pytest.mark.slow
def test_locomo_is_a_log(public_data):
    found = read(str(public_data / "locomo10.json"))[1]
    assert (found.users, found.sessions, found.turns, found.left_out) == (10, 272, 5882, {})


GOOD = {"user": "ann", "messages": messages("Hello")}


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": "Hello"}, 'line 2: "messages" must be a list of objects'),
        ({"messages": [{"content": "Hi"}]}, 'line 2, messages #1: "role" is missing'),
        ({"messages": [{"role": "user", "content": {"a": 1}}]}, '"content.text" is missing'),
        (GOOD | {"date": "soon"}, 'line 2, date: "soon" is not a date'),
        (GOOD | {"ts": "01/02/2025"}, 'line 2, ts: the date "01/02/2025" is ambiguous'),
        (GOOD | {"timezone": "Mars"}, 'line 2: "Mars" is not a time zone'),
        ({"level": "info"}, "line 2: not a record of a chat log"),
        (chatgpt("gone"), 'line 2: "current_node" is "gone", which names no node'),
        (
            {"mapping": {"a": {"parent": "a"}}},
            'mapping, a: "parent" is "a", which leads in a circle',
        ),
    ],
)
def test_a_fault_is_named_with_its_file_line_and_field(record, message):
    with pytest.raises(InputError, match=f"^log.jsonl, .*{message}"):
        read(save([GOOD, record]))


def test_a_file_that_is_no_log_says_what_one_is():
    Path("prices.csv").write_text("item,price\ntea,3\n")
    with pytest.raises(InputError, match=r"prices.csv: not a chat log.*--text-field"):
        read("prices.csv")
    Path("log.csv").write_text("role,content\n")
    with pytest.raises(InputError, match=r"log.csv has a header, but no rows"):
        read("log.csv")


NAMES = [
    *("messages", "role", "content", "input", "output", "mapping", "message", "parent", "user"),
    *("date", "type", "text", "parts", "choices", "sessions", "turns", "metadata", "args"),
    *("tool_calls", "author", "current_node", "trace", "body"),
]
JSON = st.recursive(
    st.sampled_from([None, True, 7, "", "user", "text", "system", WHEN, "[1]", '{"text": 1}']),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=4)
    ),
    max_leaves=12,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(NAMES), JSON, min_size=1, max_size=4))
def test_any_record_is_read_or_refused_with_its_line(record):
    try:
        read(save([GOOD, record]))
    except InputError as error:
        assert str(error).startswith("log.jsonl, line 2")


def test_placeholders_are_nobodys_id_and_a_number_is_one_id_however_it_is_written():
    users = ("12", "12.0", "nan", "Anonymous")
    rows = [{"user_id": user, "role": "user", "text": f"From {user}"} for user in users]
    assert texts(save(rows, "log.csv")) == {"12": [["From 12", "From 12.0"]]}


def test_a_trace_whose_text_has_another_name_is_never_half_read():
    odd = trace({"system": "Be brief.", "typed": ASKED}, REPLIED)
    shape = '"input" has only fields such as "system, typed"'
    assert read(save([odd, trace("Hi", "Hello")]))[1].left_out[f"exchanges whose {shape}"] == 1
    assert texts("log.jsonl") == {"ann": [["Hi", "Hello"]]}
    with pytest.raises(InputError, match=f"{shape}.*--text-field"):
        read(log := save([odd]))
    assert texts(log, text_field="typed") == {"ann": [[ASKED, REPLIED]]}


def test_a_table_that_is_streamed_has_no_limit_of_rows(monkeypatch):
    monkeypatch.setattr("memtrial.data.io.files.MAX_ROWS", 3)
    assert read(save(ROWS * 3, "log.csv"))[1].turns == 6
