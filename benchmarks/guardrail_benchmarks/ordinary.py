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
