from .models import CoxRegressor as CoxRegressor
from .models import ForestRegressor as ForestRegressor
from .models import QuantileRegressor as QuantileRegressor
from .penalised_estimators import PenalisedCoxRegressor as PenalisedCoxRegressor
from .penalised_estimators import PenalisedQuantileRegressor as PenalisedQuantileRegressor
from .scores import concordance as concordance
from .scores import explained_loss as explained_loss
from .screen_selector import ScreenSelector as ScreenSelector
