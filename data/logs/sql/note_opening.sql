-- A chat without any id belongs to the longest one that begins with it. So traces come together,
-- and two people who open with the same greeting stay apart.
INSERT INTO openings VALUES (?, ?, ?)
ON CONFLICT (digest) DO UPDATE SET length = excluded.length, chat = excluded.chat
WHERE (excluded.length, excluded.chat) > (length, chat)
