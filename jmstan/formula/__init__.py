"""R's formula language: parsed here and interpreted, so that users' text never reaches `eval`."""
