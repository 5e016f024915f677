"""Where rows come from: lists, arrays, tables and data sets, with their getters and splitters."""
