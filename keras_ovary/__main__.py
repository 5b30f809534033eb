from keras_ovary.cli import main

main(prog_name="keras-ovary")
