from .publisher import publish_study as publish_study
from .tracker import StudyTracker as StudyTracker
