"""Splitters: functions from the items to the positions of the training, validation and perhaps test rows.

A row in two lists, or an empty training list, is refused. A splitter that you give is followed as it is, whatever
the data marks or repeats. With no seed, the splitters that draw use 0, so that every run and rank has the same
split, and they leave the global generators alone.

**With no splitter**, a `DataBlock` and every factory follow the splits that the data marks:

- Folders above the files, at any depth, called `train` or `training`; `valid`, `val`, `validation` or `dev`; and
  `test` or `testing`. Names such as `train2017` and `seg_test` count if every file has such a folder. A folder that
  gives its files their label is a class, whatever it is called. A test folder is unlabelled if its files have no
  target, or no class of the training rows.
- Lists of the files beside their folders, such as `val.txt` or `testing_list.txt`.
- A table's files or keys that have those names.
- A column, or a key of a list of dicts, that holds those names, unless it is an input or a target.
- Flags in a column such as `is_valid`, `is_test` or `is_train`. Rows that are only marked as not for training are
  the test split.

Doubtful marks are refused until a splitter says what is meant: a `split` column with blanks, numbers or other
words, flags in a column called just `valid` or `train`, and files in another folder beside the split folders.

Where no validation split is marked, a random fifth of the training rows is held out, as by `RandomSplitter()`, but
rows with the same text, the same file or files of the same bytes stay on one side:

- Rows with several inputs stay together if they share any one. Where that chains over half of the rows into one
  group, the first input that does not do so decides.
- Where a function of yours loads the input, the cells of its item that hold or name files are compared.
- Equal rows of numbers or of table cells are not copies, and fewer than ten different inputs are split at random.
- Pictures that were resized or saved anew are not found, nor are those that a map-style data set loads itself. For
  those, and for the rows of one patient, use `GroupSplitter`.
- Marked splits are followed even where copies cross them. `DataBlock.check` lists those.

**Factories** take these keywords, as far as their signatures show. Two ways of splitting at once are refused.

- `valid_pct`: The share of the rows to hold out. If it is given, the marked training and validation rows are pooled
  and dealt anew; a marked test split is never touched. With 0 and `shuffle=False`, the rows keep the source's
  order.
- `test_pct`: The share of the rows for a third split, `dls.test`.
- `seed`: Chooses the random split, as well as the order and the augmentation.
- `splitter`: Any splitter, in place of the shares.
- `valid_col`: A column that marks the splits, as for `ColSplitter`.
- `valid_idx`: The positions of the validation rows. A list that would pick other rows of a DataFrame if it were
  read as index labels is refused.
"""

from blocks.sources.splitters.base import Splits, Splitter
from blocks.sources.splitters.default import factory_splitter
from blocks.sources.splitters.drawn import GroupSplitter, KFoldSplitter, RandomSplitter, StratifiedSplitter
from blocks.sources.splitters.given import (
    ColSplitter,
    EndSplitter,
    FileSplitter,
    FuncSplitter,
    GrandparentSplitter,
    IndexSplitter,
    MaskSplitter,
)

__all__ = [
    "ColSplitter",
    "EndSplitter",
    "FileSplitter",
    "FuncSplitter",
    "GrandparentSplitter",
    "GroupSplitter",
    "IndexSplitter",
    "KFoldSplitter",
    "MaskSplitter",
    "RandomSplitter",
    "Splits",
    "Splitter",
    "StratifiedSplitter",
    "factory_splitter",
]
