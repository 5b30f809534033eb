import click


@click.command()
def command() -> None:
    """List the built-in recipes."""
    from keras_ovary.commands.recipes import list_recipes

    for name, title in list_recipes().items():
        click.echo(f"{name:<20}{title}")
