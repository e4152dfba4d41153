"""Everyday text for benchmarks. No model was trained on it."""

REQUEST = "I have a free weekend in a city that I don't know. How should I plan it?"
PROSE = """\
Start by choosing one neighbourhood for each half of a day, so that you spend the time walking \
and not sitting on a bus. Most cities sell a weekend travel pass, which is usually cheaper than \
four single tickets. On the first morning, go somewhere high, such as a tower or a hill, because \
the view gives you a map that you will keep in your head. Markets are best before ten, when the \
stalls are full and the bakers still have warm bread. Keep museums for the afternoon or for rain, \
and pick two rooms that you really want to see instead of trying to cover every floor. For lunch, \
walk three streets away from the main square and look for a short menu and a queue of office \
workers. Book one good dinner ahead, and leave the other evening open. If there is a river, an \
ordinary commuter ferry will show you as much as a tour boat. Check which places close on Sunday, \
since small shops often do, and plan parks and gardens for that day. Wear shoes that you have \
already broken in, carry a bottle of water, and save the map on your phone before you leave the \
hotel. Ask the person who serves your coffee where they would take a visiting friend; the answer \
is rarely in a guidebook. Finally, leave a couple of hours with no plan at all. A bookshop, a \
street concert or a quiet bench in the sun is often the part of a trip that people remember.\
"""

EXCHANGES = (
    (
        "How long should I boil an egg?",
        "About six minutes gives a soft yolk and ten a firm one. Cool it in cold water, and the "
        "shell will come away more easily.",
    ),
    (
        "What does a database index do?",
        "It keeps a sorted copy of one or more columns, so that a query can jump to the rows it "
        "wants instead of reading the whole table. Writes get a little slower in return.",
    ),
    (
        "Why do leaves change colour in autumn?",
        "Trees stop making chlorophyll as the days shorten. Once the green fades, the yellow and "
        "orange pigments that were there all summer show through.",
    ),
    (
        "Write a line to thank a colleague for covering my shift.",
        "Thank you so much for stepping in on Tuesday. It made a hard week much easier, and I "
        "would be glad to return the favour.",
    ),
    (
        "My parcel has not arrived. What can I do?",
        "I am sorry about the delay. Look at the tracking page first, and if nothing has moved for "
        "three working days, send us the order number and we will post a replacement.",
    ),
    (
        "What is 15 percent of 240?",
        "It is 36. Ten percent of 240 is 24, five percent is half of that, and 24 and 12 make 36.",
    ),
    (
        "Suggest a houseplant for a dark room.",
        "A pothos or a cast-iron plant will cope with little light. Water it only when the top of "
        "the soil is dry, and turn the pot now and then.",
    ),
    (
        "How do I start learning the guitar?",
        "Learn three open chords, such as G, C and D, and practise changing between them slowly. "
        "Ten minutes every day does more than an hour once a week.",
    ),
)


def conversation(*texts: str) -> list[dict[str, str]]:
    """Messages from texts that alternate between the user and the assistant."""
    return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]
