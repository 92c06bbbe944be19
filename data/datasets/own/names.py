"""The names that the fields of memtrial's own format go by. Of several, the first is read."""

CONVERSATION = (
    *("conversation_id", "conversation", "conv_id", "chat_id", "chat", "thread_id", "thread"),
    *("dialogue_id", "dialog_id"),
)
SESSION = ("session_id", "session", "session_number", "session_no")
TURNS = ("turns", "messages")
TURN_ID = ("turn_id", "id", "message_id", "msg_id", "utterance_id")
SPEAKER = ("speaker", "role", "sender", "author", "from", "speaker_name", "sender_name")
TEXT = ("text", "content", "message", "body", "utterance", "message_text")
QUESTION_ID = ("question_id", "id", "qid")
CATEGORY = ("category", "question_type", "question_category")
EVIDENCE = ("evidence", "evidence_ids", "evidence_id", "evidence_turns", "evidence_turn_ids")
GOLD = ("gold_answer", "golden_answer", "expected_answer", "reference_answer", "ground_truth")
ANSWERS = ("answers", "references", "accepted_answers", "alternatives")
ANSWER = ("answer", "reference", *GOLD, *ANSWERS)
AFTER = ("after", "after_turn", "after_turn_id")
# Columns of the table of questions: the dataset's note, and the evidence for a person to read.
DATASET_NOTE = "dataset_note"
EVIDENCE_TEXT = "evidence_text"
# With 1, 2 and so on, columns of the table of turns that hold what does not fit a workbook's cell.
TEXT_CONTINUED = "text_continued_"
