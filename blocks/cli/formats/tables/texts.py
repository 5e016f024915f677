"""A table with a text on each row, and its label or its tags."""

from blocks.cli.formats.tables import columns
from blocks.cli.formats.tables.sheet import Reading, Sheet
from blocks.cli.formats.tables.targets import tag_column, target_of
from blocks.cli.plan import Call
from blocks.core.errors import excerpt
from blocks.factories.tags import TagDataLoaders
from blocks.factories.text import TextDataLoaders


def read_tagged(sheet: Sheet) -> Reading:
    words, tags = columns.tag_columns(sheet.table) or (
        columns.wordiest(sheet.table)[0],
        sheet.table.columns[-1],
    )
    words, labels = sheet.column("text_col", lambda: words), [tag_column(sheet, tags)]
    keywords = sheet.given.keywords("tokenizer", "max_len") | sheet.options
    call = Call(TagDataLoaders.from_csv, sheet.file, text_col=words, label_col=labels[0], **keywords)
    return Reading("tagged sentences", call, labels, {"Words": excerpt(words)})


def read_labelled(sheet: Sheet) -> Reading:
    texts = sheet.column("text_col", lambda: columns.wordiest(sheet.table)[0])
    labels, target = target_of(sheet, texts)
    keywords = target | sheet.given.keywords("tokenizer", "max_len", "decimal") | sheet.options
    call = Call(TextDataLoaders.from_csv, sheet.file, text_col=texts, **keywords)
    return Reading("texts and their labels", call, labels, {"Texts": excerpt(texts)})
