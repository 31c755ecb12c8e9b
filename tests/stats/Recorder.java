import java.util.Random;
import weka.classifiers.BVDecompose;
import weka.classifiers.BVDecomposeSegCVSub;
import weka.classifiers.Classifier;
import weka.core.Instance;
import weka.core.Instances;

/** Prints what it is asked and answers, while Weka decomposes its error. See weka_oracle.py. */
public class Recorder extends Classifier {
    private static final Random RANDOM = new Random(1);

    public void buildClassifier(Instances data) {}

    /** Attribute 0 names the row; attribute 1 is the class that it is most often given. */
    public double classifyInstance(Instance row) {
        int said = RANDOM.nextDouble() < 0.3 ? (int) row.value(1) : RANDOM.nextInt(row.numClasses());
        System.out.println("vote " + (int) row.value(0) + " " + (int) row.classValue() + " " + said);
        return said;
    }

    public static void main(String[] args) throws Exception {
        if (args[0].equals("BVDecompose")) {
            BVDecompose tool = new BVDecompose();
            tool.setOptions(new String[] {"-t", args[1], "-T", "10", "-x", "9", "-W", "Recorder"});
            tool.decompose();
            System.out.println("term error " + tool.getError());
            System.out.println("term bias " + tool.getBias());
            System.out.println("term variance " + tool.getVariance());
        } else {
            BVDecomposeSegCVSub tool = new BVDecomposeSegCVSub();
            tool.setOptions(new String[] {"-t", args[1], "-T", "15", "-l", "9", "-W", "Recorder"});
            tool.decompose();
            System.out.println("term error " + tool.getError());
            System.out.println("term bias " + tool.getKWBias());
            System.out.println("term variance " + tool.getKWVariance());
            System.out.println("term webb_bias " + tool.getWBias());
            System.out.println("term webb_variance " + tool.getWVariance());
        }
    }
}
