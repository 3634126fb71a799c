from timetrial.cli import main

main()
