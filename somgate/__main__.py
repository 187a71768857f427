from somgate.cli import main

main()
