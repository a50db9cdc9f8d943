voxcpm2-talker say --file book.epub --dry-run | less           # what would be spoken
voxcpm2-talker say --file book.epub -o book.m4b --voice onyx   # stop it, and run it again, at will
