# The sandbox's image, for machines with Docker and no bubblewrap:
#   docker build -t switchpoint-dabench data/dabench
FROM python:3.12-slim
RUN pip install --no-cache-dir pandas scikit-learn scipy
