"""Hands the facts in settings.ini to setuptools."""

from configparser import ConfigParser

from setuptools import find_packages, setup

settings = ConfigParser(default_section="")
settings.read("settings.ini", encoding="utf-8")
main = settings["DEFAULT"]

setup(
    author=main["author"],
    license_expression=main["license"],
    packages=find_packages(include=["idsprites_nb*"]),
    install_requires=main["requirements"].split(),
    extras_require={name: needs.split() for name, needs in settings["extras"].items()},
)
