from mcpbridge.cli.main import main

main()
