from p2o_opt.cli import main

main(prog_name="p2o-opt")
