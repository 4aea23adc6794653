from stream_sr.cli import main

main()
