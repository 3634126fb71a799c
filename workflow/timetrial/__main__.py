from timetrial.commands.cli import main

main()
