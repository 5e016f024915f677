"""What every layer shares: errors, strict keywords, options, specs, vocabularies, random draws and threads."""
