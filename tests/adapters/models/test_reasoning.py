import pytest

from memtrial.adapters.models.replies import read_reply, read_usage, was_cut
from memtrial.core.records import Prompt

OPENED = [
    "<think>{}</think>{}",
    "<thinking>\n{}\n</thinking>\n\n{}",
    "<reasoning>{}</reasoning>\n{}",
    "[THINK]{}[/THINK]{}",
    "◁think▷{}◁/think▷{}",
    "<seed:think>{}</seed:think>{}",
    "<think>{}</think>\n<answer>\n{}\n</answer>",
    "<|begin_of_thought|>{}<|end_of_thought|>\n<|begin_of_solution|>{}<|end_of_solution|>",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "analysisWe see. {}assistantfinal{}",
    "<|channel>thought\n{}<channel|>{}",
    "Here is my thought process:\n{}\nHere is my response:\n{}",
]
FORMS = [*OPENED, "Let me see. {}\n</think>\n\n{}", "analysis {}assistantfinal{}"]


def read(content, ended="stop", prompt="?"):
    choice = {"message": {"content": content}, "finish_reason": ended}
    return read_reply({"choices": [choice]}, Prompt(prompt), "m", 0)


@pytest.mark.parametrize("form", FORMS)
def test_reasoning_is_no_part_of_a_reply(form):
    reply = read(form.format("It isn't \"Porto\", is it? I'd say not.", "Lyon"))
    assert (reply.text, reply.error) == ("Lyon", None)


@pytest.mark.parametrize("form", OPENED)
def test_a_reply_that_ends_in_its_reasoning_is_no_answer(form):
    assert "token cap" in read(form.partition("{}")[0] + "Porto, or", "length").error


@pytest.mark.parametrize(
    "text",
    [
        "analysis of the final results",
        "Analysis",
        "analysis",
        "[analysis] was the heading",
        "The assistant finally agreed",
        'She typed "</think>" by mistake',
        "Use the <think> tag",
        "<answer>Lyon</answer>",
    ],
)
def test_an_ordinary_answer_is_left_whole(text):
    assert (read(text).text, read(text).error) == (text, None)


def test_reasoning_in_a_memory_does_not_spoil_the_readers_own():
    assert read("Hm.</think>Lyon", prompt="So.</think>Ann went to Lyon").error is None


@pytest.mark.parametrize(
    ("usage", "written"),
    [
        ({"prompt_tokens": 40, "completion_tokens": 3, "total_tokens": 943}, 903),
        ({"prompt_tokens": 40, "total_tokens": 940}, 900),
        ({"input_tokens": 40, "output_tokens": 3, "total_tokens": 943}, 903),
        ({"prompt_tokens": 40, "completion_tokens": 3, "total_tokens": 0}, 3),
    ],
)
def test_output_includes_what_only_the_total_shows(usage, written):
    assert read_usage(usage, "openai:m", 0).output_tokens == written


@pytest.mark.parametrize(
    ("sentence", "fewest", "usual"),
    [
        ("我们昨天在河边的小饭馆吃了晚饭，然后走路回家。", 12, 18),
        ("きのうは川のそばの店で夕飯を食べて、歩いて帰りました。", 12, 24),
        ("어제 강가의 식당에서 저녁을 먹고 걸어서 돌아왔다. ", 12, 22),
        ("เมื่อวานเรากินข้าวเย็นที่ร้านริมแม่น้ำแล้วเดินกลับบ้าน", 11, 24),
        ("Вчера мы поужинали у реки и пошли домой. ", 10, 18),
        ("We had dinner by the river and walked home. ", 10, 11),
        ("        if (x[i] == y) {\n            return 0;\n        }\n", 12, 17),
    ],
)
def test_a_cut_prompt_is_noticed_in_any_script(sentence, fewest, usual):
    prompt = Prompt(sentence * 300)
    assert not was_cut(prompt, fewest * 300)
    assert was_cut(prompt, usual * 100)
