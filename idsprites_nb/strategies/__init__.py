"""Continual-learning strategies. Importing a strategy's module registers it, so each has one line here."""

from idsprites_nb.core.options import option as option
from idsprites_nb.strategies.base import STRATEGIES as STRATEGIES
from idsprites_nb.strategies.base import Strategy as Strategy
from idsprites_nb.strategies.base import TrainingPhase as TrainingPhase
from idsprites_nb.strategies.base import register_strategy as register_strategy

from idsprites_nb.strategies.baselines.naive import Naive as Naive
from idsprites_nb.strategies.baselines.joint import Joint as Joint

from idsprites_nb.strategies.regularization.regularizer import Regularizer as Regularizer
from idsprites_nb.strategies.regularization.lwf import LwF as LwF
from idsprites_nb.strategies.regularization.si import SI as SI
from idsprites_nb.strategies.regularization.ewc import EWC as EWC

from idsprites_nb.strategies.replay.replay import Replay as Replay
from idsprites_nb.strategies.replay.gdumb import GDumb as GDumb
from idsprites_nb.strategies.replay.agem import AGEM as AGEM
from idsprites_nb.strategies.replay.der import DER as DER, DERPP as DERPP
from idsprites_nb.strategies.replay.icarl import ICaRL as ICaRL
from idsprites_nb.strategies.replay.erace import ERACE as ERACE
from idsprites_nb.strategies.replay.mir import MIR as MIR
from idsprites_nb.strategies.replay.bic import BiC as BiC

from idsprites_nb.strategies.exemplar.contrastive import Contrastive as Contrastive
from idsprites_nb.strategies.exemplar.disentangled import Disentangled as Disentangled
from idsprites_nb.strategies.exemplar.iterative import Iterative as Iterative
from idsprites_nb.strategies.exemplar.moments import Moments as Moments

from idsprites_nb.strategies.pretrained.ncm import NCM as NCM
from idsprites_nb.strategies.pretrained.slda import SLDA as SLDA
from idsprites_nb.strategies.pretrained.ranpac import RanPAC as RanPAC
from idsprites_nb.strategies.pretrained.l2p import L2P as L2P
