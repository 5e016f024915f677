"""What every layer shares: errors, strict keywords, specs, vocabularies, draws and the epoch plan."""
