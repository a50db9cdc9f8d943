voxcpm2-talker say "Good morning." -o out.wav --ref-audio my_voice.wav
voxcpm2-talker say --file book.epub -o book.m4b --voice onyx    # with chapters, and it resumes
