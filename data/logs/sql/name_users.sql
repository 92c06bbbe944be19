-- Gives every chat its user, once all have been added. `figures` says what that came to.

-- A trace says what was asked and answered. Its calls to a model serve only if it does not.
DELETE FROM chats
WHERE within AND trace IN (SELECT trace FROM chats WHERE NOT within AND trace != '');
CREATE TABLE figures (inner_calls, names_users, nameless, users, has_sessions);
INSERT INTO figures (inner_calls) VALUES (changes());

-- Often only the user's own messages name the user.
CREATE TABLE owners (session TEXT PRIMARY KEY, user TEXT);
INSERT INTO owners
SELECT session, min(user) FROM chats
WHERE user != '' AND session != ''
GROUP BY session HAVING min(user) = max(user);
UPDATE chats SET user = (SELECT user FROM owners WHERE owners.session = chats.session)
WHERE user = '' AND session IN (SELECT session FROM owners);

-- If the log names no user at all, each chat is one. Otherwise a chat that names none is left out.
UPDATE figures SET names_users = EXISTS (SELECT 1 FROM chats WHERE user != '');
UPDATE chats SET user = coalesce((SELECT chat FROM openings WHERE digest = alone), alone)
WHERE NOT (SELECT names_users FROM figures);
UPDATE figures SET nameless = (SELECT count(*) FROM chats WHERE user = '');
DELETE FROM chats WHERE user = '';

CREATE INDEX by_user ON chats (user, at);
UPDATE figures SET
    users = (SELECT count(DISTINCT user) FROM chats),
    has_sessions = EXISTS (SELECT 1 FROM chats WHERE session != '');
