from acp_agent.cli.main import main

main()
