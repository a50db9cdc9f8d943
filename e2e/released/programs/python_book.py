from voxcpm2_talker import Book, Engine

book = Book("# Welcome\n\nGood morning.", markdown=True)  # or Book.read("book.epub")
for segment in book.preview("demo"):
    print(segment.index, segment.spoken)
book.record("book.m4b", Engine("demo"), voice="alloy")  # or a server's URL, for the engine
