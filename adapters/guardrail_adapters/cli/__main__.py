from guardrail_adapters.cli.main import main

main()
