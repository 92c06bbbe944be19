import csv
import json
from pathlib import Path

from memtrial.data.logs.messages import LogOptions
from memtrial.data.logs.user_sample import open_logs


def save(records, name="log.jsonl"):
    Path(name).parent.mkdir(exist_ok=True)
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        if name.endswith(".csv"):
            table = csv.DictWriter(file, list(records[0]))
            table.writeheader()
            table.writerows(records)
        elif name.endswith(".json"):
            json.dump(records, file)
        else:
            file.writelines(json.dumps(record) + "\n" for record in records)
    return name


def read(*sources, **options):
    """Each user's conversation, and what was found."""
    with open_logs(sources, LogOptions(**options)) as logs:
        return {user: logs.conversation(user) for user in logs.users}, logs.found


def texts(*sources, **options):
    """Each user's sessions, as lists of texts."""
    return {
        user: [[turn.text for turn in session.turns] for session in conversation.sessions]
        for user, conversation in read(*sources, **options)[0].items()
    }


def messages(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
