from chaml.flows.cli.main import main

main(prog_name="chaml")
