"""Where rows come from: folders, tables and annotation files, with their getters and splitters."""
