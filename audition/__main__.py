from audition.cli.main import main

main()
