"""Trials and parsers that the tests of the pages share."""

import base64
import gzip
import json
import re
from dataclasses import replace
from html.parser import HTMLParser

from memtrial import Trial, open_trial
from tests.trials import build_trial, make_questions

MARKUP = '</script></style></title><img src=x onerror=alert(1)><b id="hostile">\'{{ 7*7 }}&amp;<!--'


def hostile_trial(path):
    """Markup in every text that a user, a system or a model can supply."""
    questions = [
        replace(q, question=f"Q{MARKUP}", reference=f"R{MARKUP}", evidence=[f"E{MARKUP}"])
        for q in make_questions(3, 5)
    ]
    questions[0] = replace(questions[0], category=f"C{MARKUP}", question_id=f"I{MARKUP}")

    def edit(case):
        case.answer.prediction = f"A{MARKUP}"
        case.judge.judge_reply = f"J{MARKUP}"
        case.retrieve.context = f"X{MARKUP}\nE{MARKUP}"

    skills = {f"S{MARKUP}\x1b": 0.6, "toy": 0.8}
    return build_trial(path, skills, questions=questions, edit=edit, dataset=f"D{MARKUP}")


LONG = "AcmeMemoryEnterpriseEditionWithGraphRerankerV2"
JAPANESE = "長期記憶システム評価用の改良版ベクトル検索エンジン第二版"
LABELS = [LONG, LONG.replace("Edition", "Xdition"), JAPANESE]


def crowded_trial(path):
    """Nine systems, some with long labels, at a budget and the vendor's, in 14 categories."""
    questions = [
        replace(q, category=f"category_number_{q.position % 14}", unanswerable=False)
        for q in make_questions(2, 14)
    ]
    systems = [{"name": "bm25", "label": label} for label in LABELS]
    systems += ["toy", "window", "full", {"name": "bm25", "sweep": {"top_k": [1, 5, 20, 50]}}]
    skills = dict.fromkeys([*LABELS, "toy", "window", "full"], 0.6)
    skills |= {f"bm25 top_k={k}": 0.3 + k / 100 for k in (1, 5, 20, 50)}
    spec = {"budgets": [512, "vendor"], "workload": {"conversations": 100, "questions": 20}}
    return build_trial(path, skills, questions=questions, systems=systems, **spec)


def graded_trial(path):
    """A question for each of three graders, one whose score was imported, and one read by tools."""
    kinds = ["choice", "rubric", "event_order", "kept", "tools"]
    fields = [
        {"choices": ["Tea", "Coffee", "Milk"], "reference": "Coffee"},
        {"rubric": ["Names Lyon", "Gives the year"]},
        {"rubric": ["Sowed", "Picked", "Sold"]},
        {},
        {"reference": "Lisbon", "unanswerable": False, "evidence": ["Ana went to Lisbon."]},
    ]
    questions = [
        replace(q, category=kind, **own)
        for q, kind, own in zip(make_questions(1, 5), kinds, fields, strict=True)
    ]
    same = {(1, 2), (2, 1)}
    pairs = [
        f"line {line}, item {item}: {'YES' if (line, item) in same else 'NO'}"
        for line in (1, 2)
        for item in (1, 2, 3)
    ]
    items = ['item 1: {"score": 1, "reason": "It says so."}']
    items += ['item 2: ```json\n{"score": 0.5,\n"reason": "Only May."}\n```']
    graded = {
        "choice": ("(a)", 0.0, None),
        "rubric": ("Lyon, in May", 0.75, "\n".join(items)),
        "event_order": ("I picked\nI sowed", 0.0, "\n".join([*items, "item 3: 0", *pairs])),
    }

    def edit(case):
        if (kind := case.question.category) in graded:
            case.answer.prediction, case.judge.score, case.judge.judge_reply = graded[kind]
            case.judge.metric = kind
        elif kind == "kept":
            case.judge.score, case.judge.metric = 1.0, "imported"
        else:
            case.retrieve.context = "Ana went to Lisbon.\nBen stayed."
            case.retrieve.tool_log = json.dumps([['grep {"pattern": "went"}', 2], ["read {}", 0]])

    spec = {"protocol": "beam-strict", "metrics": {kind: kind for kind in graded}}
    return build_trial(path, {"a": 1}, questions=questions, edit=edit, **spec)


def page_of(trial, allow_incomplete=False):
    trial = trial if isinstance(trial, Trial) else open_trial(trial)
    return trial.page(trial.summary(allow_incomplete))


def unpack(html, name):
    return gzip.decompress(base64.b64decode(re.search(f'id="data-{name}">([^<]*)<', html)[1]))


class Parsed(HTMLParser):
    """`tags` are (name, attributes). `sections` has the visible text of each by its id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self._texts, self._section = [], {}, "top"
        self.feed(html)
        self.sections = {id: " ".join(" ".join(texts).split()) for id, texts in self._texts.items()}
        self.text = " ".join(self.sections.values())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes).get("id", "unnamed")

    def handle_data(self, data):
        if not self.cdata_elem:
            self._texts.setdefault(self._section, []).append(data)
