from setuptools import find_packages, setup

# The sample lies outside the package's folder, where it would not be found.
setup(packages=[*find_packages(include=["kerastrain*"]), "kerastrain.sample"])
