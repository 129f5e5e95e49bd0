"""The subcommands of `grammargate`."""
