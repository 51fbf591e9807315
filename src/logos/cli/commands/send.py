from logos.cli.driver import drive
from logos.cli.options import ACTING, Acting, Config, Files, Images, Key, Session, Words, load
from logos.cli.prompts import message


async def send(
    session: Session,
    text: Words,
    /,
    *,
    image: Images = (),
    file: Files = (),
    key: Key = None,
    config: Config = None,
    common: Acting = ACTING,
) -> int:
    """
    Args:
        text: The message. With -, it is read from standard input.
    """
    parts = message(text, image, file)
    agent = load(config)
    return await drive(common, session, lambda rt: rt.send(session, parts, key=key, agent=agent))
