-- What guessing scores in a category, if all of its questions are multiple choice.
SELECT if(bool_and(len(choices) > 0), avg(1 / greatest(len(choices), 1)), NULL) AS chance
FROM questions JOIN members USING (position) WHERE members.category = $category
