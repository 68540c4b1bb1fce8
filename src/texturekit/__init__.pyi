from ._core.errors import InputError as InputError
from .anomaly.detector import DefectDetector as DefectDetector
from .anomaly.evaluation import DefectEvaluation as DefectEvaluation
from .classification.estimator import TextureClassifier as TextureClassifier
from .classification.evaluation import Evaluation as Evaluation
from .clustering.task import Exploration as Exploration
from .clustering.task import explore as explore
from .features.glcm.cooccurrence import cooccurrence as cooccurrence
from .features.glcm.haralick import haralick as haralick
from .io.rasters import read_image as read_image
from .maps.task import texture_map as texture_map
from .models.file import load_model as load_model
from .models.transformer import TextureFeatures as TextureFeatures
from .regression.estimator import TextureRegressor as TextureRegressor
from .regression.evaluation import NumberEvaluation as NumberEvaluation
from .segment.evaluation import SegmentationEvaluation as SegmentationEvaluation
from .selection.estimator import SubsetSelector as SubsetSelector
from .selection.task import Selection as Selection
from .selection.task import select as select
from .tasks.evaluate import evaluate as evaluate
from .tasks.extract import extract as extract
from .tasks.filter_image import filter_image as filter_image

__version__: str
