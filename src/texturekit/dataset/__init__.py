"""From a user's folders, tables and lists to one `Dataset`, and from that to rows of features."""
