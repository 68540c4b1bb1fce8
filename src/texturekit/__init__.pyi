from ._core.errors import InputError as InputError
from .estimators.classifier import TextureClassifier as TextureClassifier
from .estimators.defects.detector import DefectDetector as DefectDetector
from .estimators.loading import load_model as load_model
from .estimators.regressor import TextureRegressor as TextureRegressor
from .estimators.selector import SubsetSelector as SubsetSelector
from .estimators.transformer import TextureFeatures as TextureFeatures
from .features.glcm.cooccurrence import cooccurrence as cooccurrence
from .features.glcm.haralick import haralick as haralick
from .io.images.reading import read_image as read_image
from .tasks.defects.evaluation import DefectEvaluation as DefectEvaluation
from .tasks.evaluate import evaluate as evaluate
from .tasks.evaluation import Evaluation as Evaluation
from .tasks.explore import Exploration as Exploration
from .tasks.explore import explore as explore
from .tasks.extract import extract as extract
from .tasks.map import texture_map as texture_map
from .tasks.numbers import NumberEvaluation as NumberEvaluation
from .tasks.select import Selection as Selection
from .tasks.select import select as select

__version__: str
