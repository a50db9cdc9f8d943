voxcpm2-talker say --file book.txt -o book.mp3 --voice alloy --subtitles book.srt
