"""Target-driven visual navigation: `nav_a3c` and `nav_dqn`.

Origin: an unattributed rework of Yuke Zhu's icra2017-visual-navigation (MIT; read at
jkulhanek/icra2017-visual-navigation@78bad59). Paper: Zhu et al., Target-driven Visual Navigation in Indoor
Scenes using Deep Reinforcement Learning, ICRA 2017, arXiv:1609.05143.
"""

import gymnasium

ENV_ID = "SceneNavigation-v0"

gymnasium.register(ENV_ID, entry_point=f"{__name__}.env:NavigationEnv")
