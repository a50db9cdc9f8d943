"""From a document or a text to what the model gets: its tags, language, cuts and numbers."""
