"""A fitted pipeline as one JSON file, and back.

Version 1 is an object whose `format` is "blocks" and whose `version` is 1. Its `sha256` is the digest of
`json.dumps(content, separators=(",", ":"), sort_keys=True)`, and its `content` has these keys:

- `blocks`: for each block, its `name`, `getter`, fitted `encoder`, `framing` (its own size) and `lazy`.
- `n_inp` and `form`: how many blocks are inputs, and whether the items were a `table`, `tuples`, `lists` or
  `plain`.
- `get_items`, `item_tfms` and `batch_tfms`: as declared, with measured statistics filled in.
- `table_options` and `word_rows`: how the training file was read, so that `test_dl("new.csv")` reads alike.
- `bs` and `seed`: the loader options that are kept.
- `functions`: the `name`, `place`, `description` and `need` of each piece of the user's code.
- `texts`: strings of over 1000 characters, such as a tokenizer, each stored once.
- `keys`, which may be absent: the name of each block, if batches are dicts.
- `column_names`, which may be absent: the names of the columns that getters take by position.
- `input_columns`, which may be absent: the columns of a DataFrame that was the `x` of `(x, y)`.

A value is a JSON scalar, an array, or an object with a tag in `is` and its fields by name, such as
`{"is": "vocab", "names": ["cat", "dog"]}`. The tags are a closed list, and never the path of a module. A class or a
function gets its own from `@saved_as`; `packing.py` and `objects.py` have those of plain values.

A new class gets a new tag and a new field gets a default, so that older files still load; both are listed in
`tests/pipeline/saving/fields.json`. To rename or remove a field, or to change its meaning, needs a new version and
code that reads the old one. `python -m tests.pipeline.saving.cases` then writes that version's fixtures, and those
of earlier versions stay as they are.
"""
